package testenv

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// Fataler is what testing and rapid have in common.
type Fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Must ends the test on an error.
func Must(t Fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Same ends the test unless the values are equal. Nil and empty are.
func Same[T any](t Fataler, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

// Succeeds waits until try gives no error, and ends the test if that takes two minutes.
func Succeeds(t Fataler, try func() error) {
	t.Helper()
	_, err := backoff.Retry(context.Background(), func() (struct{}, error) { return struct{}{}, try() },
		backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)), backoff.WithMaxElapsedTime(2*time.Minute))
	Must(t, err)
}

// Eventually is Succeeds for a condition.
func Eventually(t Fataler, what string, holds func() bool) {
	t.Helper()
	Succeeds(t, func() error {
		if holds() {
			return nil
		}
		return errors.New("gave up waiting until " + what)
	})
}

// Contains ends the test unless the text holds each part.
func Contains(t Fataler, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in:\n%s", part, text)
		}
	}
}
