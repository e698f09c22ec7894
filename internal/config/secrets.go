package config

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"consul-auditor/internal/textfile"
)

// Secrets names the credentials that the auditor would not know by their keys or their shape.
type Secrets struct {
	// Keys are of meta, tags, headers and config entries, in any case. A * stands for any text.
	Keys []string `yaml:"keys"`
	// NomadVariables are variables of job files.
	NomadVariables []string `yaml:"nomad_variables"`
}

// Secret gives the variable's value or else the content of a file: the one that its _FILE twin names, or the fallback.
func Secret(variable, fallbackFile string) (string, error) {
	if value := strings.TrimSpace(os.Getenv(variable)); value != "" {
		return value, nil
	}
	value, err := SecretInFile(cmp.Or(os.Getenv(variable+"_FILE"), fallbackFile))
	if err != nil {
		return "", fmt.Errorf("read %s_FILE: %w", variable, err)
	}
	return value, nil
}

// SecretInFile gives "" if there is no path, and refuses an empty file.
func SecretInFile(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	value, err := textfile.ReadCredential(path)
	if err == nil && value == "" {
		return "", fmt.Errorf("%s is empty", path)
	}
	return value, err
}
