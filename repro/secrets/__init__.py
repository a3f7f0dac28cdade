"""Keeps secrets out of what we store."""

from repro.secrets.recognition import MARK, is_secret, without_credentials
from repro.secrets.removal import learn, remember, scrubbed, scrubbed_source, values_in
