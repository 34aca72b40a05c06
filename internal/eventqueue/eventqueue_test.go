package eventqueue_test

import (
	"slices"
	"testing"

	"github.com/seawall-go/seawall/internal/eventqueue"
)

func TestEventAddedByCallbackIsDeliveredLast(t *testing.T) {
	var q eventqueue.Queue[int]
	var got []int
	var deliver func(int)
	deliver = func(n int) {
		if n == 1 {
			q.Add(3)
			q.Flush(deliver)
		}
		got = append(got, n)
	}
	q.Add(1)
	q.Add(2)
	q.Flush(deliver)
	if !slices.Equal(got, []int{1, 2, 3}) {
		t.Errorf("got %v", got)
	}
}

func TestCallbackPanicKeepsLaterEvents(t *testing.T) {
	var q eventqueue.Queue[int]
	q.Add(1)
	q.Add(2)
	func() {
		defer func() { _ = recover() }()
		q.Flush(func(int) { panic("callback failed") })
	}()
	var got []int
	q.Flush(func(n int) { got = append(got, n) })
	if !slices.Equal(got, []int{2}) {
		t.Errorf("got %v", got)
	}
}
