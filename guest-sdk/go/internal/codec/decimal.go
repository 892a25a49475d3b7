package codec

import (
	"encoding/binary"
	"fmt"
	"math/big"
	"math/bits"
	"strconv"
	"strings"
)

const (
	maxDigits = 38
	// Any number of this many digits fits an int64.
	int64Digits = 18
)

// Decimal is an exact number of up to 38 digits. The zero value is 0.
//
// It keeps its scale, so 1.5 and 1.50 differ for == and are equal for [Decimal.Cmp].
// Arithmetic panics if the result needs more digits.
type Decimal struct {
	// The number times 10^scale, in 128 bits of two's complement.
	high  int64
	low   uint64
	scale uint8
}

// NewDecimal returns units / 10^scale. It panics unless the scale is from 0 to 38.
func NewDecimal(units int64, scale int) Decimal {
	if scale < 0 || scale > maxDigits {
		panic(fmt.Errorf("a decimal's scale must be from 0 to %d, not %d", maxDigits, scale))
	}
	return Decimal{units >> 63, uint64(units), uint8(scale)}
}

// ParseDecimal reads digits with an optional sign and point, such as -12.50.
func ParseDecimal(text string) (Decimal, error) {
	sign, rest := "", text
	if strings.HasPrefix(text, "-") || strings.HasPrefix(text, "+") {
		sign, rest = text[:1], text[1:]
	}
	whole, fraction, _ := strings.Cut(rest, ".")
	digits := whole + fraction
	isNumber := digits != "" && !strings.ContainsFunc(digits, func(r rune) bool { return r < '0' || r > '9' })
	if !isNumber || len(fraction) > maxDigits || len(strings.TrimLeft(digits, "0")) > maxDigits {
		return Decimal{}, fmt.Errorf("%q is not a decimal of at most %d digits", text, maxDigits)
	}
	if len(digits) <= int64Digits {
		units, err := strconv.ParseInt(sign+digits, 10, 64)
		return NewDecimal(units, len(fraction)), err
	}
	units, _ := new(big.Int).SetString(sign+digits, 10)
	return fromUnits(units, len(fraction)), nil
}

func powerOfTen(exponent int) *big.Int {
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(exponent)), nil)
}

func fromUnits(units *big.Int, scale int) Decimal {
	// 2^126 is less than 10^38, so most numbers need no comparison.
	if units.BitLen() > 126 && units.CmpAbs(powerOfTen(maxDigits)) >= 0 {
		panic(fmt.Errorf("a decimal has more than %d digits", maxDigits))
	}
	var magnitude [16]byte
	units.FillBytes(magnitude[:])
	d := NewDecimal(0, scale)
	d.high, d.low = int64(binary.BigEndian.Uint64(magnitude[:])), binary.BigEndian.Uint64(magnitude[8:])
	if units.Sign() < 0 {
		return d.Neg()
	}
	return d
}

// isSmall reports whether the units fit an int64.
func (d Decimal) isSmall() bool {
	return d.high == int64(d.low)>>63
}

// unitsAt returns d times 10^scale. The scale must be at least d's own.
func (d Decimal) unitsAt(scale uint8) *big.Int {
	units := big.NewInt(d.high)
	units.Lsh(units, 64).Add(units, new(big.Int).SetUint64(d.low))
	if scale > d.scale {
		units.Mul(units, powerOfTen(int(scale-d.scale)))
	}
	return units
}

// Scale returns the number of digits after the point.
func (d Decimal) Scale() int {
	return int(d.scale)
}

// Neg returns -d.
func (d Decimal) Neg() Decimal {
	low, borrow := bits.Sub64(0, d.low, 0)
	return Decimal{-d.high - int64(borrow), low, d.scale}
}

// Add returns d + other, with the larger of their scales.
func (d Decimal) Add(other Decimal) Decimal {
	if d.scale == other.scale && d.isSmall() && other.isSmall() {
		low, carry := bits.Add64(d.low, other.low, 0)
		return Decimal{d.high + other.high + int64(carry), low, d.scale}
	}
	scale := max(d.scale, other.scale)
	sum := d.unitsAt(scale)
	return fromUnits(sum.Add(sum, other.unitsAt(scale)), int(scale))
}

// Sub returns d - other, with the larger of their scales.
func (d Decimal) Sub(other Decimal) Decimal {
	return d.Add(other.Neg())
}

// Mul returns d * other, with the sum of their scales.
func (d Decimal) Mul(other Decimal) Decimal {
	scale := d.Scale() + other.Scale()
	a, b := int64(d.low), int64(other.low)
	if d.isSmall() && other.isSmall() && a == int64(int32(a)) && b == int64(int32(b)) {
		return NewDecimal(a*b, scale)
	}
	product := d.unitsAt(d.scale)
	return fromUnits(product.Mul(product, other.unitsAt(other.scale)), scale)
}

// Div returns d / other with the given scale. Halves round away from zero, as in SQL. It panics if other is 0.
func (d Decimal) Div(other Decimal, scale int) Decimal {
	dividend := d.unitsAt(d.scale + other.scale + NewDecimal(0, scale).scale)
	divisor := other.unitsAt(d.scale + other.scale)
	sign := big.NewInt(int64(dividend.Sign() * divisor.Sign()))
	quotient, remainder := new(big.Int).QuoRem(dividend, divisor, new(big.Int))
	if remainder.Lsh(remainder, 1).CmpAbs(divisor) >= 0 {
		quotient.Add(quotient, sign)
	}
	return fromUnits(quotient, scale)
}

// Round returns d with the given scale. Halves round away from zero, as in SQL.
func (d Decimal) Round(scale int) Decimal {
	return d.Div(NewDecimal(1, 0), scale)
}

// Cmp returns -1, 0 or 1 as d is less than, equal to or greater than other.
func (d Decimal) Cmp(other Decimal) int {
	scale := max(d.scale, other.scale)
	return d.unitsAt(scale).Cmp(other.unitsAt(scale))
}

// Float64 returns the nearest float.
func (d Decimal) Float64() float64 {
	// Digits always parse, and 38 of them are within a float's range.
	number, _ := strconv.ParseFloat(d.String(), 64)
	return number
}

// String returns the digits, with as many after the point as the scale says.
func (d Decimal) String() string {
	if d.high < 0 {
		return "-" + d.Neg().String()
	}
	digits := strconv.FormatUint(d.low, 10)
	if d.high != 0 {
		digits = d.unitsAt(d.scale).Text(10)
	}
	if d.scale == 0 {
		return digits
	}
	digits = strings.Repeat("0", max(0, d.Scale()+1-len(digits))) + digits
	point := len(digits) - d.Scale()
	return digits[:point] + "." + digits[point:]
}

// keyParts returns the two integers that a key holds: the floor, and the remainder times 10^38.
func (d Decimal) keyParts() (floor, remainder *big.Int) {
	return new(big.Int).DivMod(d.unitsAt(maxDigits), powerOfTen(maxDigits), new(big.Int))
}

// fromKeyParts undoes keyParts. A key has no scale, so the result gets the smallest scale that is exact.
func fromKeyParts(floor, remainder *big.Int) Decimal {
	digits := remainder.Text(10)
	scale := 0
	if remainder.Sign() != 0 {
		scale = maxDigits - (len(digits) - len(strings.TrimRight(digits, "0")))
	}
	units := new(big.Int).Quo(remainder, powerOfTen(maxDigits-scale))
	return fromUnits(units.Add(units, new(big.Int).Mul(floor, powerOfTen(scale))), scale)
}
