"""Objects that offer one protocol and nothing else, and a DuckDB that downloads nothing."""

import duckdb


class OnlyStream:
    """As with a query's result, its rows can be had only once."""

    def __init__(self, source):
        self._sources = [source]

    def __arrow_c_stream__(self, requested_schema=None):
        return self._sources.pop().__arrow_c_stream__(requested_schema)


class OnlyArray:
    def __init__(self, source):
        self._source = source

    def __arrow_c_array__(self, requested_schema=None):
        return self._source.__arrow_c_array__(requested_schema)


class OnlyDLPack:
    def __init__(self, source):
        self._source = source

    def __dlpack__(self, **options):
        return self._source.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._source.__dlpack_device__()


def duck():
    options = ("autoinstall_known_extensions", "autoload_known_extensions")
    return duckdb.connect(config=dict.fromkeys(options, False) | {"threads": 1})
