"""Export the policy of a run, which may still be training. The export is checked against the policy."""

from tfrl.cli.parser import Parser
from tfrl.cli.running import open_for_inference, run_command
from tfrl.config.fields import read_optional_count
from tfrl.config.limits import MAX_VERSION
from tfrl.run.exports.folder import FORMAT_FILES


def main(arguments: list[str]) -> None:
    parser = Parser("export", __doc__)
    parser.add_argument("run", metavar="RUN", help="A run folder or a snapshot.")
    parser.add_argument("--out", metavar="DIR", required=True, help="The folder to write.")
    parser.add_argument("--best", action="store_true", help="Use the policy that evaluated best in training.")
    parser.add_argument("--model-version", metavar="N", help="Write into DIR/N, as TensorFlow Serving expects.")
    parser.add_argument("--format", type=str.lower, choices=list(FORMAT_FILES), default="savedmodel")
    parser.add_trust()
    options = parser.parse_all(arguments)
    version = read_optional_count("model_version", options.model_version, low=0, high=MAX_VERSION)

    with open_for_inference(options.run, options.trust, options.best) as trainer:
        folder = trainer.export(options.out, options.format, version)
    print(f"Exported the policy at step {trainer.steps:,} to {folder}")


if __name__ == "__main__":
    run_command(main)
