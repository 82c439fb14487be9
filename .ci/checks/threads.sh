# ThreadSanitizer on the thread pool.
mkdir -p build
g++ -std=c++20 -O1 -g -fsanitize=thread -Icsrc tests/engine/thread_pool.cpp csrc/engine/thread_pool.cpp -o build/threads
build/threads
