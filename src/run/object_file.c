#include "run/object_file.h"

#include <fcntl.h>
#include <gelf.h>
#include <unistd.h>

ObjectSizes object_file_sizes(const char *path)
{
    ObjectSizes sizes = {0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return sizes;
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(descriptor, ELF_C_READ, NULL);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);) {
        sizes.code_bytes += header.sh_flags & SHF_EXECINSTR ? (int64_t)header.sh_size : 0;
        sizes.static_data_bytes += header.sh_flags & SHF_WRITE ? (int64_t)header.sh_size : 0;
    }
    elf_end(elf);
    close(descriptor);
    return sizes;
}
