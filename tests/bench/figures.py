"""Prints results beside their targets."""

missed: list[str] = []


def heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def row(name: str, text: str, target: str = "", met: bool = True) -> None:
    verdict = f"   [{target}: {'met' if met else 'MISSED'}]" if target else ""
    print(f"  {name:<34} {text}{verdict}", flush=True)
    if not met:
        missed.append(name)
