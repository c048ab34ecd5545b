"""Acting, collecting, rollouts, replay, hindsight and exploration."""
