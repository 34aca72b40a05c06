//go:build !unix && !windows

package cpu

import (
	"errors"
	"time"
)

func readProcessTime() (time.Duration, error) { return 0, errors.ErrUnsupported }
