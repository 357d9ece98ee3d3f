"""The workload as each engine runs it. These modules are loaded by the workers, not by the driver."""
