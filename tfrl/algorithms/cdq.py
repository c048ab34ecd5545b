from typing import TypeAlias

from tfrl.algorithms.ddpg import DDPG
from tfrl.config.off_policy import CDQConfig


class CDQ(DDPG):
    """Clipped double Q (Fujimoto et al., 2018): DDPG whose target takes the smaller of two critics.

        tfrl.CDQ("Pendulum-v1").train()

    The arguments are those of `tfrl.Trainer`, and the settings those of `CDQ.Config`.
    """

    Config: TypeAlias = CDQConfig
    critic_count = 2
