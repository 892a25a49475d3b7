package shufflebox

import (
	"time"

	"shufflebox/internal/codec"
)

// Text is a string that must be UTF-8, and that jobs in other languages get as text.
// A plain string may hold any bytes, and they get it as bytes.
type Text = codec.Text

// Date is a day of the calendar, counted from 1970-01-01. It has the methods Time and String.
type Date = codec.Date

// DateOf returns the day that t falls on, in t's own location.
func DateOf(t time.Time) Date {
	return codec.DateOf(t)
}

// Decimal is an exact number of up to 38 digits. The zero value is 0. It has the methods Add, Sub, Mul, Div, Neg,
// Round, Cmp, Scale, Float64 and String. Arithmetic panics if the result needs more digits.
type Decimal = codec.Decimal

// NewDecimal returns units / 10^scale. It panics unless the scale is from 0 to 38.
func NewDecimal(units int64, scale int) Decimal {
	return codec.NewDecimal(units, scale)
}

// ParseDecimal reads digits with an optional sign and point, such as -12.50.
func ParseDecimal(text string) (Decimal, error) {
	return codec.ParseDecimal(text)
}

// Descending is a key, or a part of one, that sorts from the largest to the smallest. Its one field is Value.
type Descending[T any] = codec.Descending[T]

// Desc returns value as a [Descending].
func Desc[T any](value T) Descending[T] {
	return Descending[T]{Value: value}
}

// Ordered is a value with a secondary key. If a stage's mapper emits these, its reducer gets each key's values sorted
// by their Order, which may be anything that a key may.
type Ordered[O, V any] struct {
	Order O
	Value V
}

// OrderBy returns value as an [Ordered].
func OrderBy[O, V any](order O, value V) Ordered[O, V] {
	return Ordered[O, V]{order, value}
}

// Pair is a record of the formats pairs and sequence, or of the stage before.
type Pair[K, V any] struct {
	Key   K
	Value V
}

// KeyValue is a record of the format key-value.
type KeyValue struct {
	Key, Value string
}
