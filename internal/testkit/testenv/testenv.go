// Package testenv holds what the tests of several packages share.
package testenv

import (
	"flag"
	"os"
	"os/exec"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

// Tool finds a program on PATH. Without it the test is skipped, but in CI it fails.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	switch {
	case err == nil:
	case os.Getenv("CI") != "":
		t.Fatalf("CI needs %s: %v", name, err)
	default:
		t.Skipf("%s is not on PATH", name)
	}
	return path
}

// Slow marks a test that waits on a real program's timers, or takes seconds of CPU. Only make test-all runs it.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("it is slow, and runs in make test-all")
	}
}

// SlowTool is Tool for a program that takes seconds to start.
func SlowTool(t testing.TB, name string) string {
	t.Helper()
	Slow(t)
	return Tool(t, name)
}

var seed = sync.OnceValue(func() error {
	if flag.Lookup("rapid.seed").Value.String() != "0" {
		return nil
	}
	return flag.Set("rapid.seed", "20270102")
})

// Property checks a property from a fixed seed. -rapid.seed picks another.
func Property(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if err := seed(); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, property)
}
