package golden_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/test/bufconn"
)

// redisRecord is a string or list key, a hash field, or one invalidation in a stream.
type redisRecord struct {
	Key   string `json:"key"`
	Type  string `json:"type"`
	Field string `json:"field,omitempty"`
	// Value has binary bytes percent-encoded. A list's elements are separated by spaces.
	Value string `json:"value"`
	// TTL is rounded to seconds, so it does not depend on the delay of a background write.
	TTL string `json:"ttl"`
}

// fakeRedis is a miniredis with in-memory connections, which lets a synctest
// bubble advance its clock.
type fakeRedis struct {
	*miniredis.Miniredis
	t      *testing.T
	client *redis.Client
}

func startRedis(t *testing.T) *fakeRedis {
	r := &fakeRedis{Miniredis: miniredis.RunT(t), t: t}
	server, listener := r.Server(), bufconn.Listen(1<<16)
	server.Close() // Closes the TCP listener. ServeConn still works.
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			server.ServeConn(conn)
		}
	}()
	r.client = redis.NewClient(&redis.Options{
		Addr:   "127.0.0.1:0",
		Dialer: func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.DialContext(ctx) },
	})
	t.Cleanup(func() {
		synctest.Wait() // A dial that is interrupted by Close would wait to retry.
		requireNoError(t, r.client.Close())
		requireNoError(t, listener.Close())
	})
	return r
}

// An entry that is stored under "public: true", which 82456df does not have,
// differs only in its first bytes and its checksum. 82456df treats it as a miss.
const entryMagic, publicEntryMagic = "SWC\x01", "SWP\x01"

// dump returns the contents of the server, ordered by key. It normalizes the cache entries that start with magic.
func (r *fakeRedis) dump(magic string) (records []redisRecord) {
	ctx := r.t.Context()
	for _, key := range r.Keys() {
		add := func(field, value string) {
			records = append(records, redisRecord{key, r.Type(key), field, escapeBinary(value), r.TTL(key).Round(time.Second).String()})
		}
		switch r.Type(key) {
		case "string":
			add("", normalizeEntry(key, r.client.Get(ctx, key).Val(), magic))
		case "list":
			add("", strings.Join(r.client.LRange(ctx, key, 0, -1).Val(), " "))
		case "hash":
			for _, field := range r.client.HKeys(ctx, key).Val() {
				add(field, r.HGet(key, field))
			}
		case "stream":
			entries, err := r.Stream(key)
			requireNoError(r.t, err)
			for _, entry := range entries {
				for _, message := range splitMessage(entry.Values[1]) {
					add(entry.Values[0], message)
				}
			}
		}
	}
	return records
}

// load writes records to the server.
func (r *fakeRedis) load(records []redisRecord) {
	ctx := r.t.Context()
	for _, record := range records {
		value, err := url.PathUnescape(record.Value)
		requireNoError(r.t, err)
		ttl, err := time.ParseDuration(record.TTL)
		requireNoError(r.t, err)
		switch record.Type {
		case "string":
			err = r.Set(record.Key, value)
		case "list":
			_, err = r.Push(record.Key, strings.Fields(value)...)
		case "hash":
			err = r.client.HSet(ctx, record.Key, record.Field, value).Err()
		case "stream":
			_, err = r.XAdd(record.Key, "*", []string{record.Field, value})
		}
		requireNoError(r.t, err)
		r.SetTTL(record.Key, ttl)
	}
}

func escapeBinary(value string) string {
	const hexDigits = "0123456789ABCDEF"
	var escaped []byte
	for _, b := range []byte(value) {
		if b < ' ' || b > '~' || b == '%' {
			escaped = append(escaped, '%', hexDigits[b>>4], hexDigits[b&15])
		} else {
			escaped = append(escaped, b)
		}
	}
	return string(escaped)
}

// splitMessage removes what is random in an invalidation message: the sender's
// ID and the order of the invalidations. It returns one sorted message for each
// invalidation, with sender ID 1, or nil if 82456df would ignore the message.
func splitMessage(message string) (messages []string) {
	const magic, maxScope = "SWN\x01", 2
	body, ok := strings.CutPrefix(message, magic)
	var numbers []uint64 // sender ID, count, then scope, group and timestamp of each invalidation
	for reader := bytes.NewReader([]byte(body)); ok && reader.Len() > 0; {
		number, err := binary.ReadUvarint(reader)
		numbers, ok = append(numbers, number), err == nil
	}
	if !ok || len(numbers) < 2 || uint64(len(numbers)) != 2+3*numbers[1] {
		return nil
	}
	for invalidation := range slices.Chunk(numbers[2:], 3) {
		if invalidation[0] > maxScope {
			return nil
		}
		single := []byte(magic + "\x01\x01")
		for _, number := range invalidation {
			single = binary.AppendUvarint(single, number)
		}
		messages = append(messages, string(single))
	}
	slices.Sort(messages)
	return messages
}

// normalizeEntry sorts the header fields of a cache entry, which are stored in
// map order, replaces magic with entryMagic, and updates the checksum. It returns
// any other value unchanged, including an entry whose checksum is wrong.
func normalizeEntry(key, value, magic string) string {
	timestamp, body, ok := strings.Cut(value, magic)
	if !ok || len(body) < crc32.Size {
		return value
	}
	_, tag, _ := strings.Cut(key, "copy:{")
	name, _ := hex.DecodeString(strings.TrimSuffix(tag, "}"))
	encode := func(magic, payload string) string {
		checksum := crc32.ChecksumIEEE([]byte(string(name) + magic + payload))
		return string(binary.BigEndian.AppendUint32([]byte(timestamp+magic+payload), checksum))
	}
	if body = body[:len(body)-crc32.Size]; encode(magic, body) != value {
		return value
	}
	offset := 0
	readNumber := func() int {
		number, size := binary.Uvarint([]byte(body[offset:]))
		offset += size
		return int(number)
	}
	skipText := func() {
		length := readNumber()
		offset += length
	}
	for range 4 { // request time, age, maximum age and status
		readNumber()
	}
	for range readNumber() { // Vary
		skipText()
	}
	fields := make([]string, readNumber())
	headerStart := offset
	for i := range fields {
		start := offset
		skipText()
		skipText()
		fields[i] = body[start:offset]
	}
	slices.Sort(fields)
	return encode(entryMagic, body[:headerStart]+strings.Join(fields, "")+body[offset:])
}
