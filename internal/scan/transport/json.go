package transport

import (
	"bytes"
	"io"
	"sync"

	"github.com/go-faster/jx"
)

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Buffered reads a body into memory first, which makes decoding quicker.
func Buffered(decode func(*jx.Decoder) error) func(io.Reader) error {
	return func(body io.Reader) error {
		buffer := buffers.Get().(*bytes.Buffer)
		defer buffers.Put(buffer)
		buffer.Reset()
		if _, err := buffer.ReadFrom(body); err != nil {
			return err
		}
		return decode(jx.DecodeBytes(buffer.Bytes()))
	}
}

// DecodeObject takes null for empty.
func DecodeObject(d *jx.Decoder, field func(d *jx.Decoder, key []byte) error) error {
	if d.Next() == jx.Null {
		return d.Null()
	}
	return d.ObjBytes(field)
}

// DecodeArray takes null for empty.
func DecodeArray(d *jx.Decoder, item func(d *jx.Decoder) error) error {
	if d.Next() == jx.Null {
		return d.Null()
	}
	return d.Arr(item)
}
