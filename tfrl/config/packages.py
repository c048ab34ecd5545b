"""The environment packages that tfrl knows."""

#: The starts of ids that another package registers, with its module and the command that installs it.
PACKAGES = {
    ("Fetch", "Hand", "PointMaze", "AntMaze", "Adroit", "FrankaKitchen"): (
        "gymnasium_robotics",
        'pip install gymnasium-robotics "mujoco<3.12"',
    ),
    ("Vizdoom",): ("vizdoom.gymnasium_wrapper", "pip install vizdoom"),
    ("MiniGrid-", "BabyAI-"): ("minigrid", "pip install minigrid"),
    ("popgym-",): ("popgym", "pip install popgym"),
    ("ALE/",): ("ale_py", "pip install ale-py"),
}
