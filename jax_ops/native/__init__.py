from .library import MISSING


def refusal(plan, types):
    return MISSING
