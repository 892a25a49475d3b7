package codec

import "time"

// Text is a string that must be UTF-8, and that jobs in other languages get as text.
type Text string

// Descending is a key, or a part of one, that sorts from the largest to the smallest.
type Descending[T any] struct {
	Value T
}

func (Descending[T]) descending() {}

// Date is a day of the calendar, counted from 1970-01-01.
type Date int32

const secondsPerDay = 24 * 60 * 60

// DateOf returns the day that t falls on, in t's own location.
func DateOf(t time.Time) Date {
	year, month, day := t.Date()
	return Date(time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix() / secondsPerDay)
}

// Time returns the start of the day in UTC.
func (d Date) Time() time.Time {
	return time.Unix(int64(d)*secondsPerDay, 0).UTC()
}

// String returns the date as in 2026-01-31.
func (d Date) String() string {
	return d.Time().Format(time.DateOnly)
}
