// A codec has two stages. A kernel (kernels.h) quantises a chunk on its device into *codes* of a
// fixed size, and the host then *packs* those for the wire and the log.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/payload.h"
#include "core/settings.h"

namespace farsync {

// Packing makes codes longer by at most this much.
inline constexpr std::size_t kPackedHeaderBytes = 3;

// The size of the codes of a chunk of so many blocks, scales included.
std::size_t codes_size(Codec codec, std::int64_t blocks);

// The result depends on the arguments alone. Both may be called from any number of threads.
Payload pack(Codec codec, std::span<const std::byte> codes);

// Fails, naming the cause, unless `packed` holds the codes of just so many blocks in this codec.
// The result may share `packed`'s memory, and is not aligned.
Payload unpack(Codec codec, std::int64_t blocks, const Payload& packed);

}  // namespace farsync
