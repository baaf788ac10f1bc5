"""The exceptions that breastcad raises for expected failures."""


class BreastcadError(Exception):
    """The base of every expected failure. Its message is suitable for display to a user."""


class UnusableImageError(BreastcadError):
    """An image that cannot be analyzed, such as one that shows no breast."""


class BundleError(BreastcadError):
    """A model bundle that is missing, damaged or of an unknown format."""


class TrainingError(BreastcadError):
    """Training data that is unreadable or insufficient."""
