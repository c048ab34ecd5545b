"""The environment packages that tfrl knows."""

from typing import NamedTuple


class Package(NamedTuple):
    #: How the ids that it registers begin.
    id_prefixes: tuple[str, ...]
    #: The module whose import registers them.
    module: str
    install_command: str

    @property
    def top_level(self) -> str:
        return self.module.partition(".")[0]


PACKAGES = [
    Package(
        ("Fetch", "Hand", "PointMaze", "AntMaze", "Adroit", "FrankaKitchen"),
        "gymnasium_robotics",
        'pip install gymnasium-robotics "mujoco<3.12"',
    ),
    Package(("Vizdoom",), "vizdoom.gymnasium_wrapper", "pip install vizdoom"),
    Package(("MiniGrid-", "BabyAI-"), "minigrid", "pip install minigrid"),
    Package(("popgym-",), "popgym", "pip install popgym"),
    Package(("ALE/",), "ale_py", "pip install ale-py"),
]
