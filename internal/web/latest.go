package web

import (
	"sync"
	"weak"

	"consul-auditor/internal/finding"
)

// latestAnswer lets all who ask for one form of the live report share one rendering of it.
type latestAnswer struct {
	mu sync.Mutex
	// result is weak, so that a report that has been superseded is not kept for its sake.
	result weak.Pointer[finding.Result]
	body   packed
}

func (l *latestAnswer) get(result *finding.Result, render func() (packed, error)) (packed, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.result.Value() == result {
		return l.body, nil
	}
	body, err := render()
	if err == nil {
		l.result = weak.Make(result)
		l.body = body
	}
	return body, err
}
