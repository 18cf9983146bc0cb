"""`transom check`"""

from transom.cli.options import ConfigArgument, PipelineOption


def check(config: ConfigArgument, pipeline: PipelineOption = None) -> None:
    """Validate a config, and print its plan, its topics and the ACLs that it needs."""
    from transom.plan import load
    from transom.plan.summary import summary

    print(summary(load(config).only(pipeline)))
