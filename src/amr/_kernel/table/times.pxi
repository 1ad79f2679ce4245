# Dates, datetimes and timedeltas as values and keys. values.py and keys.py explain the layouts.

cdef int64_t DAY = 86_400_000_000  # in microseconds
cdef int64_t LAST_DAY = 3_652_059  # the ordinal of 9999-12-31
cdef int64_t ASK_ZONE = INT64_MIN

ctypedef struct Date:
    int year, month, day


cdef inline int64_t ordinal_of(int year, int month, int day) noexcept nogil:
    """As `date.toordinal`. Years are counted from March, so that a leap day ends one."""
    year -= month < 3
    cdef int days = (153 * ((month + 9) % 12) + 2) // 5 + day
    return year * 365 + year // 4 - year // 100 + year // 400 + days - 306


cdef inline Date date_of(int64_t ordinal) noexcept nogil:
    cdef int quarters = 4 * (ordinal + 305) + 3, century = quarters // 146097
    quarters = quarters % 146097 | 3
    cdef int day = quarters % 1461 // 4, month = (5 * day + 2) // 153
    return Date(
        100 * century + quarters // 1461 + (month > 9),
        (month + 2) % 12 + 1,
        day - (153 * month + 2) // 5 + 1,
    )


cdef inline bint is_time(uint8_t tag) noexcept nogil:
    return V_DATE <= tag <= V_DURATION


cdef inline int64_t number_in(const uint8_t* time) noexcept nogil:
    """What orders encoded times that have the same tag."""
    return load(time + 2)


cdef inline bint may_repeat(const uint8_t* time) noexcept nogil:
    """Whether it is in a zone that may set its clocks back."""
    if time[0] != V_AWARE_TIME or time[1] == 16:
        return False
    return compare(time + 18, time[1] - 16, b"UTC", 3) != 0


cdef inline uint8_t* write_time(uint8_t* out, uint8_t tag, int64_t number) noexcept nogil:
    out[0], out[1] = tag, 8
    memcpy(out + 2, &number, 8)
    return out + 10


cdef inline uint8_t* write_aware(uint8_t* out, int64_t clock, int64_t offset) noexcept nogil:
    """Takes 18 bytes."""
    cdef int64_t shift = 2 * offset
    memcpy(write_time(out, V_AWARE_TIME, clock - offset), &shift, 8)
    out[1] = 16
    return out + 18


cdef inline int64_t micros_of(object duration) noexcept:
    cdef int64_t seconds = <int64_t>timedelta_days(duration) * 86_400 + timedelta_seconds(duration)
    return seconds * 1_000_000 + timedelta_microseconds(duration)


cdef uint8_t* write_python_time(uint8_t* out, object time) except? NULL:
    """Takes up to `MAX_TIME` bytes. Returns NULL for what is no time, or must be pickled."""
    if PyDelta_CheckExact(time):
        if abs(timedelta_days(time)) >= 100_000_000:
            return NULL
        return write_time(out, V_DURATION, micros_of(time))
    if not PyDate_CheckExact(time) and not PyDateTime_CheckExact(time):
        return NULL
    cdef int64_t clock = ordinal_of(date_year(time), date_month(time), date_day(time))
    if PyDate_CheckExact(time):
        return write_time(out, V_DATE, clock)
    clock = ((clock * 24 + datetime_hour(time)) * 60 + datetime_minute(time)) * 60
    clock = (clock + datetime_second(time)) * 1_000_000 + datetime_microsecond(time)
    zone = datetime_tzinfo(time)
    if zone is None:
        return NULL if datetime_fold(time) else write_time(out, V_NAIVE_TIME, clock)
    cdef bytes name = b"" if zone is UTC else zone_name(zone)
    if name is None:
        return NULL
    cdef uint8_t* end = write_aware(out, clock, 0 if zone is UTC else micros_of(time.utcoffset()))
    out[10] |= datetime_fold(time)
    out[1] += len(name)
    memcpy(end, PyBytes_AS_STRING(name), len(name))
    return end + len(name)


cdef object read_time(uint8_t tag, const uint8_t* data, size_t size):
    if size < 16 if tag == V_AWARE_TIME else size != 8:
        damaged()
    cdef int64_t number = load(data), shift = 0
    if tag == V_DURATION:
        return timedelta_new(number // DAY, number % DAY // 1_000_000, number % 1_000_000)
    zone = None
    if tag == V_AWARE_TIME:
        shift = load(data + 8)
        if shift == ASK_ZONE:
            utc = read_time(V_NAIVE_TIME, data, 8).replace(tzinfo=UTC)
            return utc.astimezone(zone_of(0, as_bytes(data + 16, size - 16)))
        number = <uint64_t>number + (shift >> 1)
        zone = zone_of(shift >> 1, as_bytes(data + 16, size - 16))
    cdef int64_t ordinal = number if tag == V_DATE else number // DAY
    if not 1 <= ordinal <= LAST_DAY:
        damaged()
    cdef Date day = date_of(ordinal)
    if tag == V_DATE:
        return date_new(day.year, day.month, day.day)
    cdef int second = number % DAY // 1_000_000
    return datetime_new(
        day.year, day.month, day.day, second // 3600, second // 60 % 60, second % 60,
        number % 1_000_000, zone, shift & 1,
    )


cdef bint put_time_key(Buffer* buffer, const uint8_t* time) except -1 nogil:
    """Append the key of an encoded time, unless it is a duration of centuries."""
    cdef int64_t number = number_in(time)
    cdef uint64_t ordered = swap_bytes(number)
    cdef uint8_t* out = reserve(buffer, 9)
    cdef Date day
    if time[0] == V_DURATION:
        if not -100_000 * DAY < number < 100_000 * DAY:
            return False
        put_byte(buffer, K_DURATION)
        put_whole_key(buffer, 1000 * number)
    elif time[0] == V_DATE:
        day = date_of(number)
        out[0], out[1], out[2] = K_DATE, day.year >> 8, day.year & 255
        out[3], out[4] = day.month, day.day
        buffer.size += 5
    else:
        out[0] = K_NAIVE_TIME if time[0] == V_NAIVE_TIME else K_AWARE_TIME
        memcpy(out + 1, &ordered, 8)
        buffer.size += 9
    return True
