package simulator

// edit replaces text that occurs once in a file of Go's source. "$0" stands for the text.
type edit struct{ file, text, with string }

// additions are the files of the folder overlay, by the package of Go's source that gains each.
var additions = map[string]string{
	"runtime":                 "runtime.go.txt",
	"sync":                    "sync.go.txt",
	"time":                    "time.go.txt",
	"crypto/internal/sysrand": "sysrand.go.txt",
}

// processEdits give goroutines a process, which can be frozen. No plan runs without them.
var processEdits = []edit{
	{"runtime/runtime2.go", "bubble  *synctestBubble", "$0; process *SimulatedProcess; locksHeld int"},
	{"runtime/proc.go", "newg.bubble = callergp.bubble", "$0; newg.process, newg.locksHeld = callergp.process, 0"},
	{"runtime/proc.go", "if tryWakeP {", "if holdIfFrozen(gp) { goto top }; $0"},
	{"time/sleep.go", "return newTimer(when(d), 0, goFunc, f, nil)", "return newTimer(when(d), 0, goFunc, inThisProcess(f), nil)"},

	// Time must pass while a goroutine waits for a lock whose holder waits for the disk, or
	// on a channel that a package made before the bubble began.
	{"runtime/runtime2.go", "var isIdleInSynctest = [len(waitReasonStrings)]bool{",
		"$0 waitReasonSyncMutexLock: true, waitReasonSyncRWMutexRLock: true, waitReasonSyncRWMutexLock: true," +
			"waitReasonSelect: true, waitReasonChanReceive: true, waitReasonChanSend: true,"},

	{"sync/mutex.go", "func (m *Mutex) Lock() {", "$0 beforeLock(); countLocks(1)"},
	{"sync/mutex.go", "return m.mu.TryLock()", "if !m.mu.TryLock() { return false }; countLocks(1); return true"},
	{"sync/mutex.go", "func (m *Mutex) Unlock() {", "$0 countLocks(-1)"},
	{"sync/rwmutex.go", "func (rw *RWMutex) RLock() {", "$0 beforeLock(); countLocks(1)"},
	{"sync/rwmutex.go", "if rw.readerCount.CompareAndSwap(c, c+1) {", "$0 countLocks(1)"},
	{"sync/rwmutex.go", "func (rw *RWMutex) RUnlock() {", "$0 countLocks(-1)"},

	// The monitor thread would preempt a goroutine at any instruction, when real time says so.
	{"runtime/proc.go", `const haveSysmon = GOARCH != "wasm"`, "const haveSysmon = false"},
}

// replayEdits remove what else differs between two runs. Without one, plans still run.
var replayEdits = []edit{
	{"runtime/rand.go", "globalRand.state.Init(*seed)", "clear(seed[:]); $0"},
	{"crypto/internal/sysrand/rand.go", "func Read(b []byte) {", "$0 if readSeeded(b) { return }"},
	// The cheap generator also serves caches and the runtime's own locks, so other threads would move it.
	{"runtime/select.go", "cheaprandn(uint32(norder + 1))", "randn(uint32(norder + 1))"},
	{"runtime/time.go", "t.rand = cheaprand()", "t.rand = uint32(rand())"},
	// Addresses would decide the order of a map whose keys are pointers, as a context's children are.
	{"runtime/alg.go", "useAeshash = true", "for i := range hashkey { hashkey[i] = uintptr(bootstrapRand()) }"},
	{"runtime/hash64.go", "return uintptr(readUnaligned64(p))", "return withoutAddress(uintptr(readUnaligned64(p)))"},
	// A mutex changes its order of service once a wait has been long in real time.
	{"internal/sync/mutex.go", "starvationThresholdNs = 1e6", "starvationThresholdNs = 1 << 62"},
	// Each thread has its own random numbers, and locking one starts another.
	{"runtime/proc.go", "lockOSThread()\n\n\tif mp != &m0 {", "\n\n\tif mp != &m0 {"},
	{"runtime/proc.go", "needUnlock = false\n\tunlockOSThread()", "needUnlock = false\n"},
}

// speedEdits change nothing that a plan can see.
var speedEdits = []edit{
	{"runtime/mheap.go", "*c = h.pages.allocToCache()", "$0; populate(c.base, pageCachePages*pageSize)"},

	// Nothing is collected, so small objects can lie end to end, with no record of their types.
	{"runtime/malloc.go", "// Short-circuit zero-sized allocation requests.", "if p := allocateInTurn(size); p != nil { return p }"},
	{"runtime/mgc.go", "semacquire(&work.startSema)", `if true { throw("a simulated run cannot collect garbage") }; $0`},
	{"runtime/mfinal.go", "func SetFinalizer(obj any, finalizer any) {", "$0 if true { return }"},
	{"runtime/mcleanup.go", "cleanup func(S), arg S) Cleanup {", "$0 if true { return Cleanup{} }"},
}
