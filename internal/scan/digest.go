package scan

import (
	"github.com/cespare/xxhash/v2"
	"github.com/go-faster/jx"
)

// digest hashes a JSON value so that null, empty and zero all give 0, and the order of keys does not count.
func digest(d *jx.Decoder) (sum uint64, err error) {
	switch d.Next() {
	case jx.Object:
		err = d.ObjBytes(func(d *jx.Decoder, key []byte) error {
			value, err := digest(d)
			sum += hashField(key, value)
			return err
		})
	case jx.Array:
		err = d.Arr(func(d *jx.Decoder) error {
			item, err := digest(d)
			sum = mix(sum + item + 1)
			return err
		})
	default:
		var raw jx.Raw
		raw, err = d.Raw()
		switch string(raw) {
		case "null", "false", "0", `""`:
		default:
			sum = hashText(raw)
		}
	}
	return sum, err
}

// digestAnd digests a value and lets decode read it too.
func digestAnd(d *jx.Decoder, decode func(*jx.Decoder) error) (uint64, error) {
	if err := d.Capture(decode); err != nil {
		return 0, err
	}
	return digest(d)
}

func hashText(text []byte) uint64 {
	if len(text) == 0 {
		return 0
	}
	return xxhash.Sum64(text)
}

func hashField(key []byte, value uint64) uint64 {
	if value == 0 {
		return 0
	}
	return mix(hashText(key) ^ value)
}

func mix(h uint64) uint64 {
	const goldenRatio = 0x9e3779b97f4a7c15
	return (h ^ h>>32) * goldenRatio
}
