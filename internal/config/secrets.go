package config

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"consul-auditor/internal/textfile"
)

// Secret gives the variable's value or else the content of a file: the one that its _FILE twin names, or the fallback.
func Secret(variable, fallbackFile string) (string, error) {
	if value := strings.TrimSpace(os.Getenv(variable)); value != "" {
		return value, nil
	}
	path := cmp.Or(os.Getenv(variable+"_FILE"), fallbackFile)
	if path == "" {
		return "", nil
	}
	text, err := textfile.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("read %s_FILE: %w", variable, err)
	}
	value := strings.TrimSpace(string(text))
	if value == "" {
		return "", fmt.Errorf("read %s_FILE: %s is empty", variable, path)
	}
	return value, nil
}
