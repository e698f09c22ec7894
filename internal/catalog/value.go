package catalog

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// ValueKind tells the shapes of a Value apart.
type ValueKind uint8

// The shapes. The zero Value is absent.
const (
	AbsentValue ValueKind = iota
	TextValue
	// ScalarValue is a number or a boolean.
	ScalarValue
	ListValue
)

// Value is a field's value as reports show it: absent, text, a number or boolean, or a list of texts.
type Value struct {
	Kind ValueKind
	Text string
	List []string
}

// Text wraps a string.
func Text(s string) Value { return Value{Kind: TextValue, Text: s} }

// Number wraps an integer.
func Number(n int) Value { return Value{Kind: ScalarValue, Text: strconv.Itoa(n)} }

// Bool wraps a boolean.
func Bool(b bool) Value { return Value{Kind: ScalarValue, Text: strconv.FormatBool(b)} }

// List wraps a list. Null and empty are the same list.
func List(items []string) Value {
	if len(items) == 0 {
		items = nil
	}
	return Value{Kind: ListValue, List: items}
}

// Lookup gives a map's value under the key, or the absent value.
func Lookup(m map[string]string, key string) Value {
	if s, ok := m[key]; ok {
		return Text(s)
	}
	return Value{}
}

// Equal compares two values, order included.
func (v Value) Equal(o Value) bool {
	return v.Kind == o.Kind && v.Text == o.Text && slices.Equal(v.List, o.List)
}

// String quotes texts, so that padding and control characters show and stay harmless.
func (v Value) String() string {
	switch v.Kind {
	case TextValue:
		return strconv.Quote(v.Text)
	case ScalarValue:
		return v.Text
	case ListValue:
		quoted := make([]string, len(v.List))
		for i, item := range v.List {
			quoted[i] = strconv.Quote(item)
		}
		return "[" + strings.Join(quoted, ", ") + "]"
	default:
		return "(absent)"
	}
}

// MarshalJSON writes null, a string, a number or boolean, or an array that is never null.
func (v Value) MarshalJSON() ([]byte, error) {
	switch v.Kind {
	case TextValue:
		return json.Marshal(v.Text)
	case ScalarValue:
		return []byte(v.Text), nil
	case ListValue:
		return json.Marshal(append([]string{}, v.List...))
	default:
		return []byte("null"), nil
	}
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (v *Value) UnmarshalJSON(data []byte) error {
	*v = Value{}
	switch {
	case bytes.Equal(data, []byte("null")):
		return nil
	case data[0] == '"':
		v.Kind = TextValue
		return json.Unmarshal(data, &v.Text)
	case data[0] == '[':
		var items []string
		err := json.Unmarshal(data, &items)
		*v = List(items)
		return err
	}
	*v = Value{Kind: ScalarValue, Text: string(data)}
	return nil
}
