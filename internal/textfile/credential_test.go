package textfile_test

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/textfile"
)

func TestCredentialInPlaceOfItsFileIsNotRepeated(t *testing.T) {
	for _, credential := range []string{
		"6f1e2d3c-aaaa-bbbb-cccc-0123456789ab", "xoxb-12-34-abcdef", "https://chat.example/hooks/abcdef", "Hunter!", strings.Repeat("a", 300),
	} {
		// A config file's folder is put before the names in it.
		for _, path := range []string{credential, filepath.Join(t.TempDir(), credential)} {
			_, err := textfile.ReadCredential(path)
			if err == nil || strings.Contains(err.Error(), filepath.Base(credential)) {
				t.Errorf("%s gives %v", path, err)
			}
		}
	}
}

func TestMissingCredentialFileIsNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "secrets", "consul-token.txt")
	_, err := textfile.ReadCredential(path)
	testenv.Same(t, errors.Is(err, fs.ErrNotExist), true)
	testenv.Contains(t, err.Error(), path)
}
