package shuffleboxtest

// This file writes pairs as lines of text, as docs/contract.md defines them.

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"shufflebox/internal/codec"
)

func line(key, value string) string {
	return strings.Join(append(keyFields(key), valueFields(value)...), "\t")
}

func keyFields(key string) []string {
	return fields(must(codec.DecodeKey[[]any](key)))
}

func valueFields(encoded string) []string {
	if value := must(codec.DecodeValue[any](encoded)); value != nil {
		return fields(value)
	}
	return nil
}

func fields(item any) (all []string) {
	switch item := item.(type) {
	case []any:
		for _, inner := range item {
			all = append(all, fields(inner)...)
		}
		return all
	case codec.Descending[any]:
		return fields(item.Value)
	}
	return []string{text(item)}
}

func text(item any) string {
	switch item := item.(type) {
	case nil:
		return ""
	case []byte:
		return string(item)
	case float64:
		return floatText(item)
	case time.Time:
		// There are 0, 3, 6 or 9 decimals.
		decimals := item.Format(".000000000")
		for strings.HasSuffix(decimals, "000") {
			decimals = strings.TrimSuffix(decimals, "000")
		}
		return item.Format("2006-01-02T15:04:05") + strings.TrimSuffix(decimals, ".") + "Z"
	case map[string]any:
		return jsonText(item)
	}
	return fmt.Sprint(item)
}

func floatText(number float64) string {
	switch size := math.Abs(number); {
	case math.IsNaN(number):
		return "NaN"
	case math.IsInf(number, 1):
		return "inf"
	case math.IsInf(number, -1):
		return "-inf"
	case size != 0 && (size < 1e-4 || size >= 1e16):
		digits, exponent, _ := strings.Cut(strconv.FormatFloat(number, 'e', -1, 64), "e")
		return digits + "e" + strconv.Itoa(must(strconv.Atoi(exponent)))
	case number == math.Trunc(number):
		return strconv.FormatFloat(number, 'f', 1, 64)
	}
	return strconv.FormatFloat(number, 'f', -1, 64)
}

func jsonText(item any) string {
	var members []string
	switch item := item.(type) {
	case nil:
		return "null"
	case []any:
		for _, inner := range item {
			members = append(members, jsonText(inner))
		}
		return "[" + strings.Join(members, ",") + "]"
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(item)) {
			members = append(members, quoted(name)+":"+jsonText(item[name]))
		}
		return "{" + strings.Join(members, ",") + "}"
	case []byte:
		return quoted(base64.StdEncoding.EncodeToString(item))
	case string, time.Time, codec.Date:
		return quoted(text(item))
	case float64:
		if math.IsNaN(item) || math.IsInf(item, 0) {
			return quoted(text(item))
		}
	}
	return text(item)
}

func quoted(content string) string {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	// A string can always be encoded, and a Builder takes all that it is given.
	_ = encoder.Encode(content)
	return strings.TrimSuffix(encoded.String(), "\n")
}
