"""This process's place among the workers that TF_CONFIG lists."""

import json
import os
from typing import NamedTuple

from detection.utils.errors import InputError


class Worker(NamedTuple):
    rank: int = 0
    world_size: int = 1

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    @classmethod
    def from_environment(cls) -> "Worker":
        try:
            config = json.loads(os.environ.get("TF_CONFIG") or "{}")
            if not config.get("cluster"):
                return cls()
            cluster, task = config["cluster"], config["task"]
            tasks = [(kind, index) for kind in ("chief", "worker") for index in range(len(cluster.get(kind, ())))]
            return cls(tasks.index((task["type"], int(task["index"]))), len(tasks))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            example = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
            raise InputError(f"TF_CONFIG does not describe this worker ({error}). Write it as {example}") from error
