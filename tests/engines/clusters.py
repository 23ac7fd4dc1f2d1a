"""Each engine with two workers on loopback, and no dashboard, usage report or cloud detection.

`frame` makes a data set with a partition for each Arrow table, `parquet` reads one, and `through`
calls a function in the task of each partition.
"""

import logging
import os
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


class Engine(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.start()

    def write(self, tables):
        folder = self.folder / uuid.uuid4().hex
        folder.mkdir()
        for number, table in enumerate(tables):
            pq.write_table(table, folder / f"{number:05}.parquet")
        return str(folder)


class Dask(Engine):
    def start(self):
        import dask
        from distributed import Client, LocalCluster

        settings = {
            "temporary-directory": str(self.folder),
            "dataframe.convert-string": False,
            "distributed.scheduler.http.routes": [],
        }
        self.enter_context(dask.config.set(settings))
        # Given a host, Dask does not look for its own address by routing to a public one.
        cluster = LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        )
        self.address = self.enter_context(cluster).scheduler_address
        self.client = self.enter_context(Client(cluster))
        self.enter_context(dask.annotate(retries=1))

    def frame(self, tables):
        import dask.dataframe as dd

        frames = [table.to_pandas() for table in tables]
        return dd.from_map(_same, frames, meta=frames[0][:0], enforce_metadata=False)

    def parquet(self, folder):
        import dask.dataframe as dd

        return dd.read_parquet(folder)

    def through(self, frame, action):
        return frame.map_partitions(lambda part: (action(), part)[1], meta=frame._meta)


class Spark(Engine):
    def start(self):
        os.environ.update(
            SPARK_LOCAL_IP="127.0.0.1",
            SPARK_LOCAL_HOSTNAME="localhost",
            PYSPARK_PYTHON=sys.executable,
        )
        from pyspark.sql import SparkSession

        settings = {
            "spark.master": "local[2,2]",  # Two cores, and two attempts at each task.
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.memory": "3g",
            "spark.local.dir": str(self.folder),
            "spark.log.level": "OFF",
            "spark.sql.session.timeZone": "UTC",
        }
        self.session = self.enter_context(SparkSession.builder.config(map=settings).getOrCreate())

    def frame(self, tables):
        """A join puts each row into its partition, which spares each task a Python process."""
        numbers = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
        table = pa.concat_tables(tables).append_column("id", [numbers])
        rows = self.parquet(self.write([table.append_column("row", [np.arange(len(table))])]))
        partitions = self.session.range(len(tables), numPartitions=len(tables))
        joined = partitions.join(rows.hint("broadcast"), "id")
        return joined.sortWithinPartitions("row").drop("id", "row")

    def parquet(self, folder):
        return self.session.read.parquet(folder)

    def through(self, frame, action):
        return frame.mapInArrow(lambda batches: (action(), batches)[1], frame.schema)


class Ray(Engine):
    def start(self):
        links = subprocess.check_output(["ip", "-brief", "link", "show", "up"], text=True)
        assert [line.split()[0] for line in links.splitlines() if line.strip()] == ["lo"], links
        # Even with usage reports off, Ray asks the clouds' metadata services unless this file
        # names a provider.
        (self.folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(
            HOME=str(self.folder),
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Binds to loopback, on any system.
        )
        import ray
        import ray.data

        ray.init(
            "local",
            num_cpus=2,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=1 << 30,
            log_to_driver=False,
            # Paths of sockets must be short.
            _temp_dir=self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)),
        )
        self.callback(ray.shutdown)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = False
        context.retried_map_errors = ["this task fails once"]
        context.max_map_retries = 1
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)

    def frame(self, tables):
        import ray.data

        return ray.data.from_arrow(list(tables))

    def parquet(self, folder):
        import ray.data

        return ray.data.read_parquet(folder)

    def through(self, frame, action):
        passing = lambda block: (action(), block)[1]  # noqa: E731
        return frame.map_batches(passing, batch_size=None, batch_format="pyarrow")


def _same(value):
    return value
