"""Datasets: a job as a chain of steps over records, which the SDK turns into stages.

`api` records the steps. Each time the job is described, and as each task starts, the steps are lowered
(compiled to stages): `flow` fuses those that take one record at a time, and `planner` turns them into stages.
The Rust SDK makes the same plans.
"""
