package codec

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"
	"unsafe"
)

func keyOf[T any](key T) string {
	return string(new(Writer).Key(nil, For[T](), unsafe.Pointer(&key)))
}

func valueOf[T any](value T) string {
	return string(new(Writer).Value(nil, For[T](), unsafe.Pointer(&value)))
}

func roundTripValue[T any](t *testing.T, value T) {
	t.Helper()
	if read, err := DecodeValue[T](valueOf(value)); err != nil || !reflect.DeepEqual(read, value) {
		t.Errorf("the value %#v is read as %#v, %v", value, read, err)
	}
}

func roundTrip[T any](t *testing.T, value T) {
	t.Helper()
	roundTripValue(t, value)
	if read, err := DecodeKey[T](keyOf(value)); err != nil || !reflect.DeepEqual(read, value) {
		t.Errorf("the key %#v is read as %#v, %v", value, read, err)
	}
}

type point struct {
	x, y *int
}

type tree struct {
	Name     Text
	Children []tree
}

func TestTypesComeBackAsTheyWent(t *testing.T) {
	type id uint16
	one := 1
	roundTrip(t, "a\x00\xff")
	roundTrip(t, struct{}{})
	roundTrip(t, [4]int64{math.MinInt64, -1, 0, math.MaxInt64})
	roundTrip(t, uint64(math.MaxUint64))
	roundTrip(t, []id{1, 65535})
	roundTrip(t, [3]byte{0, 1, 255})
	roundTrip(t, []byte{0})
	roundTrip(t, float32(-1.5))
	roundTrip(t, (*point)(nil))
	roundTrip(t, &point{nil, &one})
	roundTrip(t, []point{{nil, nil}, {&one, nil}})
	roundTrip(t, Descending[point]{point{&one, nil}})
	roundTrip(t, [][]Descending[*int]{{{nil}, {&one}}})
	roundTrip(t, tree{"a", []tree{{"b", nil}, {"c", []tree{{"d", nil}}}}})
	roundTrip(t, time.Date(1600, 1, 2, 3, 4, 5, 6, time.UTC))
	roundTrip(t, Date(-3))
	roundTrip(t, NewDecimal(-1205, 2))
	roundTrip(t, new(big.Int).Lsh(big.NewInt(-1), 100))
	roundTrip[any](t, "text")
	roundTrip[any](t, []any{int64(1), nil, []any{true}})
	roundTripValue(t, map[string][]float64{"b": {1}, "a": nil})
}

func TestAStringIsBytesUnlessNoTypeSaysHowToReadIt(t *testing.T) {
	for _, c := range [][2]string{
		{keyOf("a"), "\x01a\x00"},
		{keyOf(Text("a")), "\x02a\x00"},
		{valueOf(map[string]string{"k": "a"}), "\x81\xa1k\xa1a"},
		{valueOf[any]("\xff"), "\xc4\x01\xff"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestKeysSortAsTheirFieldsDo(t *testing.T) {
	type key struct {
		name  Descending[string]
		count int64
		ratio float64
	}
	random := rand.New(rand.NewPCG(1, 2))
	draw := func() key {
		name := []string{"", "\x00", "a", "a\x00", "a\xff", "b"}[random.IntN(6)]
		return key{Descending[string]{name}, int64(random.Uint64()) >> random.IntN(80), random.NormFloat64()}
	}
	for range 20_000 {
		a, b := draw(), draw()
		want := cmp.Or(cmp.Compare(b.name.Value, a.name.Value), cmp.Compare(a.count, b.count), cmp.Compare(a.ratio, b.ratio))
		if got := strings.Compare(keyOf(a), keyOf(b)); got != want {
			t.Fatalf("%v and %v compare as %d, want %d", a, b, got, want)
		}
	}
}

func errorOf[T any](encoded string) string {
	_, err := DecodeValue[T](encoded)
	return fmt.Sprint(err)
}

func panicOf(f func()) (message string) {
	defer func() { message = fmt.Sprint(recover()) }()
	f()
	return ""
}

func TestMistakesAreNamed(t *testing.T) {
	type ring struct{ next *ring }
	loop := &ring{}
	loop.next = loop
	for want, got := range map[string]string{
		"300 does not fit uint8":      errorOf[uint8](valueOf(300)),
		"-1 does not fit uint64":      errorOf[uint64](valueOf(-1)),
		"does not fit int64":          errorOf[int64](valueOf(uint64(1 << 63))),
		"bytes cannot be read as int": errorOf[int](valueOf("1")),
		"use a pointer":               errorOf[string](valueOf[any](nil)),
		"there are 1 fields":          errorOf[point](valueOf([]int{1})),
		"there are more fields":       errorOf[[1]int](valueOf([]int{1, 2})),
		`the column "Name": null`:     errorOf[tree](valueOf(map[string]int{"other": 1})),
		"chan int cannot be in":       panicOf(func() { For[struct{ c chan int }]() }),
		"map[int]int cannot be in":    panicOf(func() { For[map[int]int]() }),
		"a key cannot hold a map":     panicOf(func() { keyOf(map[string]int{}) }),
		"is not UTF-8":                panicOf(func() { keyOf(Text("\xff")) }),
		"nested more than 64 deep":    panicOf(func() { valueOf(loop) }),
		"holds itself":                panicOf(func() { Field{Codec: For[tree]()}.ColumnType() }),
		`as in "price,decimal(12,2)"`: panicOf(func() { Field{Name: "price", Codec: For[Decimal]()}.ColumnType() }),
		"more than 38 digits":         panicOf(func() { decimal(strings.Repeat("9", 38)).Add(decimal("1")) }),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want %q in it", got, want)
		}
	}
}

func TestWhatIsCutShortIsAnError(t *testing.T) {
	value := []any{int64(1 << 40), "text", 1.5, Date(1), map[string]any{"a": bytes.Repeat([]byte{1}, 300)}}
	for encoded := valueOf(value); encoded != ""; {
		encoded = encoded[:len(encoded)-1]
		if _, err := DecodeValue[any](encoded); err == nil {
			t.Fatalf("%q is read", encoded)
		}
	}
}

func decimal(text string) Decimal {
	d, err := ParseDecimal(text)
	if err != nil {
		panic(err)
	}
	return d
}

func TestDecimalArithmeticIsExact(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	draw := func() (Decimal, *big.Rat) {
		d := NewDecimal(int64(random.Uint64())>>random.IntN(64), random.IntN(4))
		exact, _ := new(big.Rat).SetString(d.String())
		return d, exact
	}
	check := func(got Decimal, want *big.Rat, scale int) {
		// FloatString rounds halves away from zero too.
		if got != decimal(want.FloatString(scale)) {
			t.Fatalf("got %v, want %s", got, want.FloatString(scale))
		}
	}
	for range 5000 {
		a, x := draw()
		b, y := draw()
		check(a.Add(b), new(big.Rat).Add(x, y), max(a.Scale(), b.Scale()))
		check(a.Sub(b), new(big.Rat).Sub(x, y), max(a.Scale(), b.Scale()))
		check(a.Mul(b), new(big.Rat).Mul(x, y), a.Scale()+b.Scale())
		check(a.Round(1), x, 1)
		if y.Sign() != 0 {
			check(a.Div(b, 5), new(big.Rat).Quo(x, y), 5)
		}
		if a.Cmp(b) != x.Cmp(y) {
			t.Fatalf("%v and %v compare as %d", a, b, a.Cmp(b))
		}
	}
}

func TestOnlyPlainDigitsAreADecimal(t *testing.T) {
	for _, text := range []string{"", "-", ".", "1e3", "1.2.3", " 1", "--1", "1_0", strings.Repeat("1", 39)} {
		if d, err := ParseDecimal(text); err == nil {
			t.Errorf("%q is read as %v", text, d)
		}
	}
}
