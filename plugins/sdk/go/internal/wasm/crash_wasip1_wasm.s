#include "textflag.h"

// UNDEF is WebAssembly's `unreachable`.
TEXT ·trap(SB), NOSPLIT, $0
	UNDEF
