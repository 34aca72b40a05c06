package scratch

import "testing"

func TestPoolIsBoundedAfterBurst(t *testing.T) {
	buffers := make([]*[]byte, 10*maxInUse)
	for i := range buffers {
		buffers[i] = Get()
		*buffers[i] = make([]byte, 1)
	}
	for _, buffer := range buffers {
		Put(buffer)
	}
	var retained int64
	for range buffers {
		buffer := Get()
		defer Put(buffer)
		if cap(*buffer) > 0 {
			retained++
		}
	}
	if retained > maxInUse {
		t.Errorf("the pool retained %d buffers, expected at most %d", retained, maxInUse)
	}
}
