package post

import (
	"encoding/json"
	"io"
	"sync"
)

// printing keeps the payloads of two receivers apart.
var printing sync.Mutex

// Print writes what a dry run would have sent.
func Print[Payload any](out io.Writer, payload Payload) error {
	printing.Lock()
	defer printing.Unlock()
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(payload)
}
