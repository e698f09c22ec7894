package transport

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/textfile"
)

// tokenSource follows a token file as it rotates.
type tokenSource struct {
	path   string
	mu     sync.Mutex
	value  string
	readAt time.Time
}

func newTokenSource(config Config, env *api.Config) (*tokenSource, error) {
	t := &tokenSource{path: config.TokenFile, value: cmp.Or(config.Token, env.Token)}
	if t.path == "" && config.Token == "" {
		t.path = env.TokenFile
	}
	if err := t.read(); err != nil {
		return nil, fmt.Errorf("read the Consul token: %w", err)
	}
	return t, nil
}

func (t *tokenSource) read() error {
	if t.path == "" {
		return nil
	}
	t.readAt = time.Now()
	token, err := textfile.ReadCredential(t.path)
	t.value = cmp.Or(token, t.value)
	return err
}

func (t *tokenSource) get() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.readAt) > time.Second {
		_ = t.read() // While the file is being replaced, the last token is the best there is.
	}
	return t.value
}

// rotated rereads the file, and reports whether it no longer holds the token that was refused.
func (t *tokenSource) rotated(refused string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.read() == nil && t.value != refused
}
