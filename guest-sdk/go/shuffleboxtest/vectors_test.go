package shuffleboxtest

import (
	"encoding/hex"
	"encoding/json"
	"math/big"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"shufflebox/internal/codec"
)

// vector is an example of guest-sdk/vectors.json.
type vector struct {
	Key    []any
	Value  any
	Hex    string
	Fields []string
}

func readVectors(t *testing.T) (vectors struct{ Keys, Values []vector }) {
	if err := json.Unmarshal(must(os.ReadFile("../../vectors.json")), &vectors); err != nil {
		t.Fatal(err)
	}
	if len(vectors.Keys) == 0 || len(vectors.Values) == 0 {
		t.Fatal("there are no vectors")
	}
	return vectors
}

func itemsOf(notations []any) (items []any) {
	for _, notation := range notations {
		items = append(items, itemOf(notation))
	}
	return items
}

// itemOf returns the Go value that the vectors' notation stands for.
func itemOf(notation any) any {
	members, _ := notation.(map[string]any)
	for kind, content := range members {
		text, _ := content.(string)
		list, _ := content.([]any)
		switch kind {
		case "bool", "text":
			return content
		case "bytes":
			return must(hex.DecodeString(text))
		case "int":
			return integerOf(text)
		case "float":
			return must(strconv.ParseFloat(text, 64))
		case "decimal":
			return must(codec.ParseDecimal(text))
		case "date":
			return codec.Date(content.(float64))
		case "timestamp":
			return time.Unix(int64(list[0].(float64)), int64(list[1].(float64)))
		case "descending":
			return codec.Descending[any]{Value: itemOf(content)}
		case "tuple":
			return itemsOf(list)
		case "map":
			entries := map[string]any{}
			for _, entry := range list {
				entries[entry.([]any)[0].(string)] = itemOf(entry.([]any)[1])
			}
			return entries
		}
		panic("no such kind: " + kind)
	}
	return nil
}

func integerOf(digits string) any {
	number, _ := new(big.Int).SetString(digits, 10)
	switch {
	case number.IsInt64():
		return number.Int64()
	case number.IsUint64():
		return number.Uint64()
	}
	return number
}

// check compares a vector with the encodings of its item and of what is read from its bytes, and with its text.
func (v vector) check(t *testing.T, written, rewritten []byte, fields []string) {
	if hex.EncodeToString(written) != v.Hex || hex.EncodeToString(rewritten) != v.Hex {
		t.Errorf("%s is written as %x, and after reading as %x", v.Hex, written, rewritten)
	}
	if v.Fields != nil && !slices.Equal(fields, v.Fields) {
		t.Errorf("%s has the fields %q, want %q", v.Hex, fields, v.Fields)
	}
}

func TestKeyVectors(t *testing.T) {
	for _, v := range readVectors(t).Keys {
		encoded := string(must(hex.DecodeString(v.Hex)))
		read := must(codec.DecodeKey[[]any](encoded))
		v.check(t, codec.AppendKey(nil, itemsOf(v.Key)), codec.AppendKey(nil, read), keyFields(encoded))
	}
}

func TestValueVectors(t *testing.T) {
	for _, v := range readVectors(t).Values {
		encoded := string(must(hex.DecodeString(v.Hex)))
		read := must(codec.DecodeValue[any](encoded))
		v.check(t, codec.AppendValue(nil, itemOf(v.Value)), codec.AppendValue(nil, read), valueFields(encoded))
	}
}
