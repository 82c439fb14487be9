"""The compiled extensions, built from csrc/."""

from pkgutil import extend_path

__path__ = extend_path(__path__, __name__)  # as in the package above
