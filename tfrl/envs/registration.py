"""The Gymnasium ids of the built-in tasks."""

import gymnasium

TASKS = {
    "BernoulliBandit": "bandits",
    "GaussianBandit": "bandits",
    "TabularMDP": "tabular_mdp",
    "BitFlipping": "bit_flipping",
    "Skills": "skills",
}


def register_tasks() -> None:
    for name, module in TASKS.items():
        gymnasium.register(f"tfrl/{name}-v0", f"tfrl.envs.{module}:{name}")
