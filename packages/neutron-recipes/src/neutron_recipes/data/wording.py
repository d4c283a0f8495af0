"""Words the options of `DataFiles` for messages."""


def option(name: str, value: object = None) -> str:
    """An option, as a message names it for users of the command and of the library."""
    flag = name.replace("_", "-")
    if value is None:
        return f"--{flag} ({name}= of DataFiles)"
    typed = {True: flag, False: f"no-{flag}", "\t": f"{flag} tab"}.get(value, f"{flag} {value!r}")
    return f"--{typed} ({name}={value!r} of DataFiles)"


def either(*readings: tuple[str, str, object]) -> str:
    """Words what some text may be. Each reading comes with the option and value that choose it."""
    return "may be " + ", or ".join(
        f"{what}, with {option(name, value)}" for what, name, value in readings
    )
