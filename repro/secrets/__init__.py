"""Keeps secrets out of what we store."""

from repro.secrets.names import may_be_secret
from repro.secrets.recognition import without_credentials
from repro.secrets.removal import learn, remember, scrubbed, scrubbed_source, values_in
