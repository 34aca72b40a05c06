package lastgood

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math"
	"slices"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/fleet"
)

// What replicas exchange. A number is an unsigned varint, a text
// is its length and its bytes, and a list is its count and its elements.
//
// An entry is:
//
//	"SWC" 0x01
//	time     number  of the request, in Unix microseconds
//	age      number  nanoseconds that the response was old on arrival
//	limit    number  nanoseconds that the response allows, or 0
//	status   number
//	vary     list of texts
//	header   list of pairs of texts
//	trailer  list of pairs of texts
//	body     text
//	check    CRC-32 (IEEE, big-endian) of the entry's name and all of the above
//
// An entry that only a policy with public may serve starts with "SWP" 0x01 instead.
//
// A response with a Vary list is stored under the name of its variant, and the
// name of its base holds an entry with that list and no response.
//
// A message is:
//
//	"SWN" 0x01
//	origin   number  chosen at random by the sender
//	invalidations list of: scope (0 path, 1 query, 2 variant group), the first eight bytes
//	         of the group's name as a big-endian number, Unix microseconds
//
// Events are sent in messages of their own, so that a replica that reads version
// 1 alone loses no invalidation:
//
//	"SWN" 0x02
//	origin   number
//	events   list of: eventKind, the first eight bytes of the name as a
//	         big-endian number, Unix microseconds, TTL in seconds, hint
//
// Anything else, a later version included, is a miss or is ignored.
const (
	entryMagic       = "SWC\x01"
	messageMagic     = "SWN\x01"
	publicEntryMagic = "SWP\x01"
	eventsMagic      = "SWN\x02"
)

// maxInitialAge keeps sums of ages and times from overflowing.
const maxInitialAge = math.MaxInt64 / 4

// remoteEntry is a cache entry as the remote store holds it.
type remoteEntry struct {
	requestTime int64
	age, limit  time.Duration
	vary        []string
	response    adapter.Fallback
	needsPublic bool
}

func (c *remoteEntry) getMagic() string {
	if c.needsPublic {
		return publicEntryMagic
	}
	return entryMagic
}

func (c *remoteEntry) encode(name fleet.Name) []byte {
	a := &c.response
	b := make([]byte, 0, 64+getFieldsCost(a.Header)+getFieldsCost(a.Trailer)+len(a.Body))
	b = appendNumbers(append(b, c.getMagic()...),
		uint64(c.requestTime), uint64(c.age), uint64(c.limit), uint64(a.Status), uint64(len(c.vary)))
	for _, header := range c.vary {
		b = appendText(b, header)
	}
	b = appendFields(appendFields(b, a.Header), a.Trailer)
	b = appendText(b, a.Body)
	return binary.BigEndian.AppendUint32(b, computeChecksum(name, b))
}

// computeChecksum covers the name, so that a value under the wrong one is unreadable.
func computeChecksum(name fleet.Name, b []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(name[:]), crc32.IEEETable, b)
}

func appendNumbers(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, n)
	}
	return b
}

func appendFields(b []byte, fields adapter.Fields) []byte {
	b = appendNumbers(b, uint64(len(fields)))
	for _, f := range fields {
		b = appendText(appendText(b, f.Name), f.Value)
	}
	return b
}

// decodeEntry returns an entry whose body is part of value.
func decodeEntry(name fleet.Name, value []byte) (c remoteEntry, ok bool) {
	end := len(value) - crc32.Size
	if end < 0 || binary.BigEndian.Uint32(value[end:]) != computeChecksum(name, value[:end]) {
		return c, false
	}
	c.needsPublic = bytes.HasPrefix(value, []byte(publicEntryMagic))
	d := newDecoder(value[:end], c.getMagic())
	c.requestTime = int64(d.readNumber(maxTimestamp))
	c.age = time.Duration(d.readNumber(maxInitialAge))
	c.limit = time.Duration(d.readNumber(math.MaxInt64))
	c.response.Status = int(d.readNumber(999))
	for range d.readNumber(maxVary) {
		c.vary = append(c.vary, string(d.readBytes()))
	}
	c.response.Header, c.response.Trailer = d.readFields(), d.readFields()
	c.response.Body = d.readBytes()
	return c, d.isComplete()
}

// invalidationItem is one invalidation in a message.
type invalidationItem struct {
	scope     scope
	group     tag
	timestamp int64
}

func encodeInvalidations(origin uint64, items []invalidationItem) []byte {
	b := appendNumbers([]byte(messageMagic), origin, uint64(len(items)))
	for _, it := range items {
		b = appendNumbers(b, uint64(it.scope), uint64(it.group), uint64(it.timestamp))
	}
	return b
}

func decodeInvalidations(message []byte) (origin uint64, items []invalidationItem, ok bool) {
	d := newDecoder(message, messageMagic)
	origin = d.readNumber(math.MaxUint64)
	for n := d.readCount(); n > 0 && !d.hasFailed; n-- {
		items = append(items, invalidationItem{
			scope(d.readNumber(uint64(scopes - 1))), tag(d.readNumber(math.MaxUint64)), int64(d.readNumber(maxTimestamp)),
		})
	}
	return origin, items, d.isComplete()
}

// eventItem is one event in a message.
type eventItem struct {
	kind      eventKind
	group     tag
	timestamp int64
	ttl       time.Duration
	hint      uint16
}

const maxEventTTLSeconds = math.MaxInt32

func encodeEvents(origin uint64, items []eventItem) []byte {
	b := appendNumbers([]byte(eventsMagic), origin, uint64(len(items)))
	for _, it := range items {
		seconds := min(it.ttl/time.Second+1, maxEventTTLSeconds)
		b = appendNumbers(b, uint64(it.kind), uint64(it.group), uint64(it.timestamp), uint64(seconds), uint64(it.hint))
	}
	return b
}

func decodeEvents(message []byte) (origin uint64, items []eventItem, ok bool) {
	d := newDecoder(message, eventsMagic)
	origin = d.readNumber(math.MaxUint64)
	for n := d.readCount(); n > 0 && !d.hasFailed; n-- {
		items = append(items, eventItem{
			eventKind(d.readNumber(math.MaxUint8)), tag(d.readNumber(math.MaxUint64)), int64(d.readNumber(maxTimestamp)),
			time.Duration(d.readNumber(maxEventTTLSeconds)) * time.Second, uint16(d.readNumber(hintCount - 1)),
		})
	}
	return origin, items, d.isComplete()
}

// decoder reads untrusted bytes. After an error it returns zero values.
type decoder struct {
	rest      []byte
	hasFailed bool
}

func newDecoder(b []byte, magic string) decoder {
	if len(b) < len(magic) || string(b[:len(magic)]) != magic {
		return decoder{hasFailed: true}
	}
	return decoder{rest: b[len(magic):]}
}

func (d *decoder) readNumber(maximum uint64) uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 || n > maximum {
		*d = decoder{hasFailed: true}
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

// readCount reads the number of elements that follow, each of at least one byte.
func (d *decoder) readCount() int {
	n := d.readNumber(math.MaxInt32)
	if n > uint64(len(d.rest)) {
		*d = decoder{hasFailed: true}
		return 0
	}
	return int(n)
}

func (d *decoder) readBytes() []byte {
	n := d.readCount()
	t := slices.Clip(d.rest[:n])
	d.rest = d.rest[n:]
	return t
}

func (d *decoder) readFields() (fields adapter.Fields) {
	for n := d.readCount(); n > 0 && !d.hasFailed; n-- {
		fields = append(fields, adapter.Field{Name: string(d.readBytes()), Value: string(d.readBytes())})
	}
	return fields
}

func (d *decoder) isComplete() bool { return !d.hasFailed && len(d.rest) == 0 }
