package lastgood

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/fleet"
	"github.com/seawall-go/seawall/rules"
)

var (
	sampleCopy = remoteEntry{
		requestTime: 1_800_000_000_000_000, age: 2 * time.Second, limit: time.Minute, vary: []string{"Accept-Language"},
		response: adapter.Fallback{
			Status: 200, Body: []byte(`{"id":"sku-1"}`),
			Header:  adapter.Fields{{Name: "Content-Type", Value: "application/json"}},
			Trailer: adapter.Fields{{Name: "Sum", Value: "7"}},
		},
	}
	sampleItems = []invalidationItem{{byPath, 1 << 63, 1_800_000_000_000_000}, {byVariantGroup, 5, 6}}
)

// Replicas of different releases share one Redis, so neither the names nor the
// bytes of version 1 may ever change.
func TestVersion1IsAsPublished(t *testing.T) {
	req := &Request{
		Policy: "product", Direction: Inbound, Host: "shop.test", Path: "/products/sku-1", Query: "v=1", Variant: "https",
		Body: []byte("b"), Header: adapter.Fields{{Name: "Accept-Language", Value: "en"}},
	}
	var k keyBuilder
	k.buildBase(req, visibilityShared)
	k.addVariation(req, sampleCopy.vary)
	groups := k.getGroupNames(req)
	head, variant := k.getRemoteNames()
	value, message := sampleCopy.encode(variant), encodeInvalidations(9, sampleItems)

	var got []string
	for _, b := range [][]byte{groups[byPath][:], groups[byQuery][:], groups[byVariantGroup][:], head[:], variant[:], value, message} {
		got = append(got, hex.EncodeToString(b))
	}
	golden, err := os.ReadFile("testdata/version1.hex")
	if err != nil || !reflect.DeepEqual(got, strings.Fields(string(golden))) {
		t.Errorf("not as in the fixture (%v):\n%s", err, strings.Join(got, "\n"))
	}
	if c, ok := decodeEntry(variant, value); !ok || !reflect.DeepEqual(c, sampleCopy) {
		t.Errorf("read back %+v, %v", c, ok)
	}
	if origin, items, ok := decodeInvalidations(message); !ok || origin != 9 || !reflect.DeepEqual(items, sampleItems) {
		t.Errorf("read back %v, %v, %v", origin, items, ok)
	}
}

func appendChecksum(b []byte) []byte {
	return binary.BigEndian.AppendUint32(bytes.Clone(b), computeChecksum(fleet.Name{}, b))
}

func TestDecodeRejectsCorruptMisnamedAndNewerEntries(t *testing.T) {
	value := sampleCopy.encode(fleet.Name{})
	content := value[:len(value)-4]
	hasFailed := [][]byte{sampleCopy.encode(fleet.Name{1}), appendChecksum(append([]byte("SWC\x02"), content[4:]...)), appendChecksum(value)}
	for i := range content {
		flipped := bytes.Clone(value)
		flipped[i] ^= 1
		hasFailed = append(hasFailed, flipped, value[:i], appendChecksum(content[:i]))
	}
	for _, b := range hasFailed {
		if _, ok := decodeEntry(fleet.Name{}, b); ok {
			t.Errorf("read %q", b)
		}
	}
}

func FuzzDecodeCopy(f *testing.F) {
	value := sampleCopy.encode(fleet.Name{})
	f.Add(value[:len(value)-4])
	f.Fuzz(func(t *testing.T, content []byte) {
		// The checksum is added here, or it would reject nearly every input.
		c, ok := decodeEntry(fleet.Name{}, appendChecksum(content))
		if !ok {
			return
		}
		if wasClosed, ok := decodeEntry(fleet.Name{}, c.encode(fleet.Name{})); !ok || !reflect.DeepEqual(c, wasClosed) {
			t.Errorf("%+v came back as %+v", c, wasClosed)
		}
	})
}

func FuzzRemoved(f *testing.F) {
	f.Add(encodeInvalidations(9, sampleItems))
	s := New(clock.New(), rules.Store{MaxBytes: 1 << 20, MaxBody: 1 << 10})
	f.Fuzz(func(t *testing.T, message []byte) {
		s.ApplyInvalidations(message)
		req := &Request{Direction: Do, Path: "key", MaxAge: time.Hour, StartTime: s.clock.Now()}
		var r Recording
		s.Record(&r, req, 0, CacheControl{}, 0)
		r.Commit()
		if _, _, ok := s.Find(t.Context(), req, req.StartTime); !ok {
			t.Error("a notice kept out a later copy")
		}
	})
}
