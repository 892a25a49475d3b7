package codec

// This file has the encoding of keys, whose bytes sort as the keys do.

import (
	"encoding/binary"
	"math"
	"math/big"
	"math/bits"
	"strings"
)

// The first byte of each kind of element.
const (
	keyNull         = 0x00
	keyBytes        = 0x01
	keyText         = 0x02
	keyTuple        = 0x05
	keyWideNegative = 0x0b
	keyZero         = 0x14
	keyWidePositive = 0x1d
	keyFloat        = 0x21
	keyFalse        = 0x26
	keyTrue         = 0x27
	keyDescending   = 0x40
	keyTimestamp    = 0x41
	keyDate         = 0x42
	keyDecimal      = 0x43
)

const (
	signBit      = 1 << 63
	canonicalNaN = 0x7ff8000000000000
)

// AppendStringKey appends a key that consists of one string, encoded as bytes.
func AppendStringKey(to []byte, content string) []byte {
	return appendKeyString(to, keyBytes, content)
}

func appendKeyString(to []byte, code byte, content string) []byte {
	to = append(to, code)
	for {
		zero := strings.IndexByte(content, 0)
		if zero < 0 {
			return append(append(to, content...), 0)
		}
		to = append(append(to, content[:zero]...), 0, 0xff)
		content = content[zero+1:]
	}
}

func appendKeyInt(to []byte, negative bool, magnitude uint64) []byte {
	size := (bits.Len64(magnitude) + 7) / 8
	code := keyZero + size
	if negative {
		code, magnitude = keyZero-size, ^magnitude
	}
	to = binary.BigEndian.AppendUint64(append(to, byte(code)), magnitude<<(64-8*size))
	return to[:len(to)-8+size]
}

func appendKeyBig(to []byte, number *big.Int) []byte {
	if number.BitLen() <= 64 {
		return appendKeyInt(to, number.Sign() < 0, new(big.Int).Abs(number).Uint64())
	}
	magnitude := number.Bytes()
	body := append([]byte{byte(len(magnitude))}, magnitude...)
	if number.Sign() < 0 {
		return append(append(to, keyWideNegative), invert(body)...)
	}
	return append(append(to, keyWidePositive), body...)
}

func appendKeyFloat(to []byte, number float64) []byte {
	pattern := math.Float64bits(number)
	switch {
	case math.IsNaN(number):
		pattern = canonicalNaN | signBit
	case number < 0:
		pattern = ^pattern
	default:
		// This also makes -0.0 and 0.0 the same key.
		pattern |= signBit
	}
	return binary.BigEndian.AppendUint64(append(to, keyFloat), pattern)
}

// invert flips every bit in place.
func invert(data []byte) []byte {
	for i := range data {
		data[i] = ^data[i]
	}
	return data
}

// nextKeyElement reads an element into r.item. Of a tuple or a descending element it reads only the first byte.
func (r *Reader) nextKeyElement() {
	switch code := r.number(1); {
	case code == keyBytes:
		r.kind, r.text = kindBytes, r.keyString()
	case code == keyText:
		r.kind, r.text = kindText, r.keyString()
	case keyWideNegative <= code && code <= keyWidePositive:
		r.keyInt(int(code))
	case code == keyNull:
		r.kind = kindNull
		if r.nesting > 0 {
			r.take(1)
		}
	case code == keyTuple:
		r.kind, r.count = kindTuple, untilTerminator
	case code == keyFloat:
		pattern := r.number(8) ^ signBit
		if pattern&signBit != 0 {
			pattern ^= signBit - 1
		}
		r.kind, r.float = kindFloat, math.Float64frombits(pattern)
	case code == keyFalse, code == keyTrue:
		r.kind, r.integer = kindBool, int64(code-keyFalse)
	case code == keyDescending:
		r.kind = kindDescending
	case code == keyTimestamp:
		seconds, nanos := r.nextKeyInt64(), r.nextKeyInt64()
		r.kind, r.integer, r.nanos = kindTimestamp, seconds, nanos
	case code == keyDate:
		r.kind, r.integer = kindDate, r.nextKeyInt64()
	case code == keyDecimal:
		floor, remainder := r.nextKeyBig(), r.nextKeyBig()
		r.kind, r.decimal = kindDecimal, fromKeyParts(floor, remainder)
	default:
		r.fail("a key has an element of the unknown type %#x", code)
	}
}

func (r *Reader) keyString() string {
	for end, escapes := 0, false; ; end, escapes = end+2, true {
		zero := strings.IndexByte(r.data[end:], 0)
		if zero < 0 {
			r.fail("a key ends within a string")
			return ""
		}
		if end += zero; end+1 == len(r.data) || r.data[end+1] != 0xff {
			content := r.take(end + 1)[:end]
			if escapes {
				return strings.ReplaceAll(content, "\x00\xff", "\x00")
			}
			return content
		}
	}
}

func (r *Reader) keyInt(code int) {
	switch {
	case code == keyWidePositive:
		r.setBig(new(big.Int).SetBytes([]byte(r.take(int(r.number(1))))))
	case code == keyWideNegative:
		magnitude := new(big.Int).SetBytes(invert([]byte(r.take(int(r.number(1) ^ 0xff)))))
		r.setBig(magnitude.Neg(magnitude))
	case code >= keyZero:
		r.setUint(r.number(code - keyZero))
	default:
		size := keyZero - code
		magnitude := r.number(size) ^ (math.MaxUint64 >> (64 - 8*size))
		r.kind, r.integer = kindInt, -int64(magnitude)
		if magnitude > signBit {
			r.setBig(new(big.Int).Neg(new(big.Int).SetUint64(magnitude)))
		}
	}
}

func (r *Reader) nextKeyInt64() int64 {
	r.nextKeyElement()
	r.expect(kindInt, "an integer")
	return r.integer
}

func (r *Reader) nextKeyBig() *big.Int {
	r.nextKeyElement()
	return r.bigInt()
}
