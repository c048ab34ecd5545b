"""The built-in environments, and their Gymnasium ids."""

import gymnasium

_MODULES = {
    "BernoulliBandit": "bandits",
    "GaussianBandit": "bandits",
    "TabularMDP": "tabular_mdp",
    "BitFlipping": "bit_flipping",
    "Skills": "skills",
}


def register_tasks() -> None:
    for name, module in _MODULES.items():
        gymnasium.register(f"tfrl/{name}-v0", f"tfrl.tasks.{module}:{name}")
