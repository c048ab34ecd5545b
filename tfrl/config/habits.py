"""What to tell a user who writes as for Stable-Baselines3."""

POLICY_ARGUMENT = (
    "tfrl chooses the network from the spaces, so the only argument without a keyword is the environment, as in "
    'tfrl.PPO("CartPole-v1", seed=0). For a recurrent policy, add sequence_model="lstm".'
)
#: For each of its keywords that tfrl lacks.
KEYWORDS = {
    "n_steps": "Use rollout_steps or, for the n-step returns of an off-policy algorithm, n_step.",
    "n_envs": "Use num_envs.",
    "n_epochs": "Use update_epochs for the policy, and critic_epochs for the critic.",
    "n_critic_updates": "Use critic_epochs.",
    "cg_max_steps": "Use cg_iters.",
    "total_timesteps": "Use total_steps.",
    "policy_kwargs": "Use hidden_sizes and activation, or pass your own encoder or policy.",
    "net_arch": "Use hidden_sizes.",
    "tensorboard_log": "Give run_dir, in which tfrl always writes TensorBoard's files.",
    "device": "TensorFlow uses a GPU if it sees one. Hide it with CUDA_VISIBLE_DEVICES.",
    "exploration_fraction": "Use epsilon_fraction.",
    "exploration_initial_eps": "Use epsilon.",
    "exploration_final_eps": "Use final_epsilon.",
    "target_update_interval": "Use tau and target_update.",
    "target_policy_noise": "Use target_noise.",
    "replay_buffer_class": "Use replay_buffer, or her=True for hindsight.",
    "n_eval_episodes": "Use eval_episodes.",
    "top_quantiles_to_drop_per_net": "Use dropped_quantiles, or the preset tqc.",
    "eval_freq": "Use eval_every.",
}
#: For each of its models' attributes that a trainer lacks.
ATTRIBUTES = {
    "learn": "Call trainer.train(total_steps), or trainer.train(more_steps=...) to continue.",
    "load": "Call tfrl.load(path).",
    "num_timesteps": "Use trainer.steps.",
    "get_env": "Use trainer.envs.",
    "set_env": "Make a new trainer on that environment, with init_from=RUN.",
    "set_parameters": "Call trainer.restore(path), or make a new trainer with init_from=path.",
    "logger": 'Call trainer.log({"name": value}), and read trainer.history.',
    "save_replay_buffer": "trainer.save(path) holds the replay. trainer.replay_dataset() gives its steps.",
}


def missing_attribute(name: str) -> AttributeError:
    return AttributeError(f"{name} is Stable-Baselines3's. {ATTRIBUTES[name]}")


class MissingClassAttribute:
    """Gives that error for an attribute of the class itself, such as `PPO.load`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> None:
        raise missing_attribute(self._name)
