from tfrl.algorithms.ddpg import DDPG
from tfrl.config.off_policy import CDQConfig


class CDQ(DDPG):
    """Clipped double Q (Fujimoto et al., 2018): DDPG whose target takes the smaller of two critics."""

    Config = CDQConfig
    critic_count = 2
