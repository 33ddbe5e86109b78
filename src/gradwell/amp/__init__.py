"""Mixed precision: `autocast` runs products in a 16-bit float, and `GradScaler` keeps gradients in range."""

from gradwell.amp.autocast_mode import autocast as autocast
from gradwell.amp.autocast_mode import custom_bwd as custom_bwd
from gradwell.amp.autocast_mode import custom_fwd as custom_fwd
from gradwell.amp.autocast_mode import is_autocast_available as is_autocast_available
from gradwell.amp.grad_scaler import GradScaler as GradScaler
