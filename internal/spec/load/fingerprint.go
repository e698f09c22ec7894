package load

import (
	"fmt"
	"io"
	"os"

	"github.com/cespare/xxhash/v2"

	"consul-auditor/internal/spec"
)

// Fingerprint digests the name, size and time of each file that Load would come across. It opens none,
// and so is a cheap way to tell whether loading again could give anything else.
func Fingerprint(paths []Path) uint64 {
	digest := xxhash.New()
	for _, path := range paths {
		for _, file := range path.VarFiles {
			describeFile(digest, file)
		}
		if path.Path == Stdin || !describeFile(digest, path.Path) {
			continue
		}
		resolved := realPath(path.Path)
		w := walker{root: path.Path, exclude: path.Exclude, entered: map[string]bool{resolved: true}, found: &spec.Set{}}
		w.walk(path.Path, resolved)
		for _, file := range w.files {
			describeFile(digest, file)
		}
		fmt.Fprintln(digest, len(w.found.Errors), len(w.found.Skipped))
	}
	return digest.Sum64()
}

func describeFile(w io.Writer, path string) (isFolder bool) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		fmt.Fprintln(w, err)
	case info.IsDir():
		return true
	case !info.Mode().IsRegular(): // A pipe can be read only once.
	default:
		fmt.Fprintln(w, path, info.Size(), info.Mode(), info.ModTime().UnixNano())
	}
	return false
}
