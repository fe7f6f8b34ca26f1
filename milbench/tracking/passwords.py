"""Redaction of the password in MLFLOW_TRACKING_URI from all output."""

import os
import re
from urllib.parse import quote, quote_plus, unquote

# Matches up to the last @, because passwords are often not percent-encoded.
_USERINFO_PASSWORD = re.compile(r"(?<=://)[^:/]*:(.*)@")
_QUERY_PASSWORD = re.compile(r"(?i)(?:password|passwd|pwd|token)(?:=|%3D)(.+?)(?:[&;]|%3B|$)")
# A shorter password is redacted only within a URI, and not in every word that contains it.
_MIN_SUBSTRING_LENGTH = 4


def redact_password(text: str) -> str:
    """Replace each encoding of the password by `***`.

    Parameters
    ----------
    text : str
    """
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    for password in _USERINFO_PASSWORD.findall(uri) + _QUERY_PASSWORD.findall(uri):
        decoded = unquote(password)
        variants = {password, decoded, quote(decoded, safe=""), quote_plus(decoded)}
        variants.update(re.split(r"[@/?#:]", password))  # a parser's error may quote one part
        for variant in sorted(variants, key=len, reverse=True):
            text = text.replace(f":{variant}@", ":***@")
            if len(variant) >= _MIN_SUBSTRING_LENGTH:
                text = text.replace(variant, "***")
    return text


def strip_credentials(uri: str) -> str:
    """Return `uri` without its user, password and query.

    Parameters
    ----------
    uri : str
    """
    return re.sub(r"(?<=://).*@", "", uri).partition("?")[0]


def summarize_error(error: Exception) -> str:
    """Return the first line of an error's message, without the password.

    Parameters
    ----------
    error : Exception
    """
    lines = redact_password(str(error)).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__
