"""Run what statistics declare: on the host, through the stage, or after a device."""
