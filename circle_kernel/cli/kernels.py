import sys
from pathlib import Path

import click

from circle_kernel.cli import options
from circle_kernel.errors import InputError
from circle_kernel.text import printable, say


@click.group("kernels")
def command() -> None:
    """List the profiles, build their environments, and make them selectable in Jupyter."""


@command.command()
@click.option("--user", is_flag=True, help="Install in your own Jupyter folder. This is the default.")
@click.option("--sys-prefix", is_flag=True, help="Install in this Python environment.")
@click.option("--prefix", type=options.PATH, metavar="DIR", help="Install in DIR/share/jupyter.")
@click.option(
    "--profile", metavar="NAME|FILE", help="Install only this profile.  [default: every built-in one]"
)
@options.set_option
@click.option("--name", metavar="NAME", help="Call the kernel circle-NAME.")
@click.option(
    "--share-folder",
    is_flag=True,
    help="Give code copies of the files in the notebook's folder, and save its outputs there. "
    "Both stay within the disk limit, and a file that code changes is kept first.",
)
def install(
    user: bool,
    sys_prefix: bool,
    prefix: Path | None,
    profile: str | None,
    settings: tuple[str, ...],
    name: str | None,
    share_folder: bool,
) -> None:
    """Install a kernel for each profile, with its limits in force."""
    from circle_kernel.jobs.kernelspecs import install_kernel
    from circle_kernel.profiles import DEFAULT_PROFILE, load_profile, profile_folders

    if user + sys_prefix + (prefix is not None) > 1:
        raise InputError("Give only one of --user, --sys-prefix and --prefix.")
    for source in [profile or DEFAULT_PROFILE] if profile or settings or name else profile_folders():
        place = sys.prefix if sys_prefix else prefix
        kernel = install_kernel(load_profile(source, settings), place, name, share_folder)
        say(f"Installed {kernel.name} in {kernel.folder}")


@command.command()
@click.argument("names", metavar="[NAME|FILE]...", nargs=-1)
@click.option("--profile", "profiles", multiple=True, metavar="NAME|FILE", help="The same as an argument.")
@click.option("--packages", "show_packages", is_flag=True, help="Print what each holds, as NAME==VERSION.")
def build(names: tuple[str, ...], profiles: tuple[str, ...], show_packages: bool) -> None:
    """Build profiles' environments now, as for a cluster's worker or a host that will be offline.

    With no profile, it builds those of all the replicas. It prints the Python of each.
    """
    from circle_kernel.kernel.client.sandbox import kernel_packages
    from circle_kernel.profiles import load_profile, profile_folders
    from circle_kernel.profiles.environments import environment_of

    named = [load_profile(source) for source in (*names, *profiles)]
    for profile in named or [each for each in map(load_profile, profile_folders()) if each.packages]:
        own = environment_of(profile)
        click.echo(printable(f"{profile.name}  {own.python if own else sys.executable}"))
        for name, version in kernel_packages(profile).items() if show_packages else ():
            click.echo(printable(f"    {name}=={version}"))


@command.command("list")
def list_() -> None:
    """List the limited kernels, with their limits and where each is installed."""
    from circle_kernel.jobs.kernelspecs import list_kernels
    from circle_kernel.profiles import describe_limits

    for kernel in list_kernels():
        place = kernel.folder or "not installed"
        sharing = "  (shares the notebook's folder)" * kernel.shares_folder
        click.echo(printable(f"{kernel.name}  {place}{sharing}\n    {describe_limits(kernel.profile)}"))
